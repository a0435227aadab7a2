"""Tell a response's reasoning from what it finally says."""


def final_part(response: str, in_reasoning: bool = False) -> str | None:
    """The text after the last `</think>`, or None if reasoning is still open at the end.

    `in_reasoning` says that the prompt opened `<think>`.
    """
    _, closed, final = response.rpartition("</think>")
    return None if "<think>" in final or (in_reasoning and not closed) else final
