const js = require("@eslint/js");
const globals = require("globals");

const CONSOLE = "src/console/**/*.js";
const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

module.exports = [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { ignores: [CONSOLE], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  {
    files: [CONSOLE],
    languageOptions: { sourceType: "module", globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...MARKUP_SINKS.map((property) => ({ property, message: "Use lib/dom.js." })),
      ],
    },
  },
  // These tests hand functions to the browser.
  { files: ["tests/console/*.js"], languageOptions: { globals: globals.browser } },
];
