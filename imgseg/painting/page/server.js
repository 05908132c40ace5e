// Requests to the server. Changes are sent one at a time and in order, and wait while it is unreachable.

const RETRY_DELAY = 1000; // In milliseconds.
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** The server answered, and its message says why it would not do what was asked. */
class Refusal extends Error {}

class Server {
  isUnreachable = false;
  unsent = 0; // The number of changes that the server has not yet confirmed.
  #queue = Promise.resolve();

  /** `onChange` is called whenever `isUnreachable` or `unsent` changes. */
  constructor(onChange) {
    this.onChange = onChange;
    addEventListener("beforeunload", (event) => this.unsent && event.preventDefault());
  }

  /** Returns the response to a request, trying again for as long as the server cannot be reached. */
  async request(path, options) {
    for (;;) {
      const response = await fetch(path, options).catch(() => null);
      if (this.isUnreachable !== !response) {
        this.isUnreachable = !response;
        this.onChange();
      }
      if (response?.ok) return response;
      if (response) throw new Refusal(await response.text());
      await sleep(RETRY_DELAY);
    }
  }

  async get(path) {
    return (await this.request(path)).json();
  }

  async post(path, body) {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    return (await this.request(path, options)).json();
  }

  /** Posts a change once all earlier ones are done. */
  change(path, body) {
    this.unsent++;
    const answer = this.#queue.then(() => this.post(path, body)).finally(() => {
      this.unsent--;
      this.onChange();
    });
    this.#queue = answer.catch(() => {});
    this.onChange();
    return answer;
  }

  /** Resolves when every change so far is done. */
  settled() {
    return this.#queue;
  }
}
