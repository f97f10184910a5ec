// The policy that is being edited. It is kept for the life of the tab, so that
// neither a look at another page nor a session's end loses it.

/** @import {Bundle, Strings} from "../types.js" */

const key = "sluice.draft";

/** Fires "change" after each edit. */
export class Draft extends EventTarget {
  /** @param {Bundle} base the revision that it began as @param {Strings} [files] */
  constructor(base, files = base.files) {
    super();
    this.base = base;
    this.files = new Map(Object.entries(files));
  }

  /** Returns the draft that this tab has, or else a new one. @param {Bundle} live */
  static resume(live) {
    const saved = JSON.parse(sessionStorage.getItem(key) ?? "null");
    return saved ? new Draft(saved.base, saved.files) : new Draft(live);
  }

  static discard() {
    sessionStorage.removeItem(key);
  }

  /** @returns {Strings} */
  texts() {
    return Object.fromEntries(this.files);
  }

  /** Lists the files that are new, edited or gone. */
  changed() {
    return Object.keys({ ...this.base.files, ...this.texts() }).filter((name) => this.files.get(name) !== this.base.files[name]);
  }

  /** @param {string} name @param {string | undefined} text undefined deletes the file */
  set(name, text) {
    if (text === undefined) this.files.delete(name);
    else this.files.set(name, text);
    Draft.discard();
    try {
      if (this.changed().length) sessionStorage.setItem(key, JSON.stringify({ base: this.base, files: this.texts() }));
    } catch {
      // A policy too large for the browser's storage lasts as long as the page.
    }
    this.dispatchEvent(new Event("change"));
  }
}
