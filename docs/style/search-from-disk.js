// A page opened from disk may not start a worker from a file, which the theme's search does. So the build stores that
// worker's source beside the index, and it is started from there once somebody wants to search.
if (location.protocol === "file:") {
  const Started = window.Worker;
  const wanted = new Promise((resolve) => {
    document.addEventListener("focusin", (event) => event.target.name === "query" && resolve());
  });
  window.Worker = class extends EventTarget {
    postMessage(message) {
      wanted.then(() => {
        if (!this.worker) {
          this.worker = new Started(URL.createObjectURL(new Blob([window.__worker])));
          this.worker.onmessage = ({ data }) => this.dispatchEvent(new MessageEvent("message", { data }));
        }
        this.worker.postMessage(message);
      });
    }
  };
}
