"""Has a vision model put images into words, so that any model can go on from them."""

import io
from collections.abc import Sequence

from dsray.agent.session import NodeSession
from dsray.agent.tools.images import encode_image
from dsray.agent.tools.tool import Image, ToolError
from dsray.llm.messages import Messages, image_part
from dsray.llm.model import CallSettings, NoReply

_MOST_IMAGES = 4  # of one step


def describe(session: NodeSession, agent: str, key: str, images: Sequence[Image], goal: str) -> str:
    prompt, said = session.render("vision", goal=goal), ""
    for number, image in enumerate(images[:_MOST_IMAGES], 1):
        if session.blind:
            return f"{said}\nImages can't be read for you here. Print the numbers that you need."
        try:
            (fitted,) = encode_image(io.BytesIO(image.content), "The image").images
            parts = [{"type": "text", "text": prompt}, image_part(fitted.media_type, fitted.content)]
            text = _ask(session, f"{key}/image-{number}", [{"role": "user", "content": parts}])
        except (NoReply, ToolError) as error:
            session.blind |= isinstance(error, NoReply)
            session.note(agent, "look", f"No image was read: {error}", str(error), failed=True)
            said += f"\nImage {number} could not be read. Print the numbers that you need."
        else:
            session.note(agent, "look", text, text)
            said += f"\nImage {number}, as a vision model sees it: {text[:1500]}"
    return said


def _ask(session: NodeSession, purpose: str, messages: Messages) -> str:
    call_settings = CallSettings(session.options.vision_model or "review", optional=True)
    return session.resources.model.converse(call_settings, purpose, lambda scale: messages, session.transcript).text
