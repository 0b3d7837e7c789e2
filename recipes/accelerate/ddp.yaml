# A whole copy of the model on each GPU: for LoRA. With use_cpu: true in the recipe, it runs processes over gloo.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
