"""Check that programs can be run, by running one where the reward will."""

from nanoverl.launch.check.result import Preflight
from nanoverl.rewards import Rollout, Rubric
from nanoverl.rewards.grader import grade

_PROGRAMS = {
    "python": "print(2 * int(input()))",
    "cpp": '#include <cstdio>\nint main() { int n; scanf("%d", &n); printf("%d", 2 * n); }',
}


def check_sandbox(result: Preflight, rubric: Rubric, language: str = "python") -> None:
    if not rubric.grades:
        return
    options = {key: value for term in rubric.terms for key, value in term.grader_options.items()}
    sandbox = options.get("sandbox", "local")
    tests = {"language": language, "inputs": ["21\n"], "outputs": ["42\n"]}
    with result.collecting():
        verdict = grade(Rollout(response=f"```{language}\n{_PROGRAMS[language]}\n```", tests=tests), **options)
        if verdict and not verdict.correct:
            result.errors.append(f"a right {language} program fails in the sandbox ({sandbox}): {verdict.detail}")
            return
        result.facts.append(f"Sandbox: {sandbox}, which ran a trial {language} program")
        if sandbox == "unisolated":
            result.warnings.append("the sandbox is unisolated: the model's programs can use your files and network")
