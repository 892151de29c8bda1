"""Running the model's script in a page. It has the rights of the page's own scripts, and no more."""

from playwright.sync_api import ElementHandle

from moh.worker.steps.failure import StepFailure

_SECONDS = 10  # For a promise. A script that never yields hangs the page, and the supervisor ends the browser.
_MAX_RESULT = 100_000  # Characters that leave the page. The tool shows fewer.

# The script is tried as an expression, as a program, and as a function's body. Only the form that parses is run.
_RUN = r"""(element, [script, seconds, limit]) => {
  const AsyncFunction = (async () => {}).constructor;
  const compile = () => {
    try { return AsyncFunction('element', `return (${script.replace(/;\s*$/, '')}\n)`) } catch {}
    try { (0, eval)(`'use strict'; throw null;\n${script}`) } catch (error) {
      if (error === null) return Function('element', `return eval(${JSON.stringify(script)})`);
    }
    return AsyncFunction('element', script);
  };
  const plain = (_, value) => value instanceof Element ? value.outerHTML
    : value instanceof Set || value instanceof Map || value instanceof NodeList || value instanceof HTMLCollection
      ? [...value]
    : value instanceof Error || typeof value == 'bigint' || (typeof value == 'number' && !isFinite(value))
      ? String(value)
    : value;
  const run = async () => {
    let value = await compile()(element);
    if (typeof value == 'function') value = await value(element);
    return typeof value == 'string' && value ? value : JSON.stringify(value, plain);
  };
  const late = new Promise((_, reject) => setTimeout(reject, seconds * 1000, `it gave no result in ${seconds} s`));
  return Promise.race([run(), late]).then(
    text => ({text: String(text).slice(0, limit)}), error => ({error: String(error).slice(0, limit)}));
}"""


def evaluate(element: ElementHandle, script: str) -> str:
    """Runs it in the element's document, or not at all if that is gone. A page can make the answer anything."""
    match element.evaluate(_RUN, [script, _SECONDS, _MAX_RESULT]):
        case {"text": str(text)}:
            return text
        case {"error": str(error)}:
            raise StepFailure(f"the script failed: {error}")
    raise StepFailure("the script ran, but the page garbled its result")
