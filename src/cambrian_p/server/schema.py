"""OpenAI's chat request, as far as it applies here, and the shape of its errors."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
        kind = kinds.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


class Url(BaseModel):
    url: str


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class VideoPart(BaseModel):
    type: Literal["video_url"]
    video_url: Url | str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: Url | str


Part = Annotated[TextPart | VideoPart | ImagePart, Field(discriminator="type")]


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part] | str


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """A field that is not here is refused, since it would have no effect."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    messages: list[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Annotated[list[str], Field(max_length=4)] | str = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    output_poses: bool = False
    refine: bool = True
    num_frames: int | None = Field(None, ge=1)

    # Clients send these, with values that change nothing.
    n: Literal[1] = 1
    presence_penalty: float = Field(0, ge=0, le=0)
    frequency_penalty: float = Field(0, ge=0, le=0)
    logprobs: Literal[False] = False
    model: str = ""  # there is only one
    user: str = ""
    store: Literal[False] = False
    metadata: dict[str, str] = {}

    @classmethod
    def parse(cls, body: object) -> "ChatRequest":
        if not isinstance(body, dict):
            raise Refusal(400, "The body must be a JSON object.")
        try:
            return cls.model_validate({key: value for key, value in body.items() if value is not None})
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            param = ".".join(str(step) for step in first["loc"] if "[" not in str(step))  # not the names of types
            problem = "this server does not support it" if first["type"] == "extra_forbidden" else first["msg"]
            raise Refusal(400, f"{param[:100]}: {problem[:200]}.", param=param[:100]) from None

    @property
    def sampling(self) -> dict[str, Any]:
        """For `VideoPrefix.answer`. Sampling is as OpenAI's, without transformers' usual cut at 50 tokens."""
        stop = {"stop": [text for text in ([self.stop] if isinstance(self.stop, str) else self.stop) if text]}
        if self.temperature < 1e-5:
            return stop
        return stop | {"do_sample": True, "temperature": self.temperature, "top_p": self.top_p, "top_k": 0}
