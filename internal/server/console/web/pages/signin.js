// The form that a browser with no session sees.

import { signIn } from "../api.js";
import { fill, h } from "../dom.js";
import { field, input, problem } from "../widgets.js";

/** @param {unknown} error @param {(session: import("../types.js").Session) => void} done */
export function signInPage(error, done) {
  const name = input("name", { autocomplete: "username", required: true });
  const password = input("password", { type: "password", autocomplete: "current-password", required: true });
  const trouble = h("div", {}, error ? problem(error) : "");
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    try {
      done(await signIn({ name: name.value.trim(), password: password.value }));
    } catch (failure) {
      fill(trouble, problem(failure));
      password.select();
    }
  }
  return h("main", { class: "signin" },
    h("form", { class: "card padded", submit },
      h("h1", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "Sign in to Sluice"),
      trouble, field("Operator", name), field("Password", password), h("button", { class: "primary" }, "Sign in")),
    h("p", { class: "muted" },
      "No operator yet? Open the link that ", h("code", {}, "sluice serve"), " printed, or use the name and password in ",
      h("code", {}, "credentials/admin.login"), " in the server's data folder."));
}
