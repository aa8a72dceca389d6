import { signIn, withQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { problem } from "../ui.js";

const DESTINATION = "sova.destination";

/** An issuer sends the browser back to `/console`, without the page that was asked for. */
export function takeDestination() {
  const hash = sessionStorage.getItem(DESTINATION);
  sessionStorage.removeItem(DESTINATION);
  return hash || "#/agents";
}

export function signInPage(ways, note, enter) {
  const trouble = h("div", {}, note && problem({ message: note }));
  const key = h("input", { type: "password", autocomplete: "current-password", required: true });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await signIn({ key: key.value.trim() });
      enter();
    } catch (error) {
      fill(trouble, problem(error));
      key.select();
    }
  };
  const onclick = () => sessionStorage.setItem(DESTINATION, location.hash);
  const provider = (issuer) => h("a.button", { href: withQuery("api/session/oidc", { issuer }), onclick }, `Continue with ${issuer}`);
  const providers = ways?.oidc?.map(provider) ?? [];
  return h(
    "main.sign-in",
    {},
    h("img", { src: "console/icon.svg", alt: "" }),
    h("h1", {}, "Sign in to Sova"),
    h(
      "form.card.stack",
      { onsubmit },
      trouble,
      providers,
      providers.length > 0 && h("div.or", {}, "or"),
      h("input", { hidden: true, autocomplete: "username", value: "key" }), // For password managers.
      h("label.field", {}, "Key", key),
      h("button.button.primary", {}, "Sign in"),
    ),
    h("p.muted", {}, "On Sova's own machine, ", h("code", {}, "sova console"), " signs you in with a link."),
  );
}
