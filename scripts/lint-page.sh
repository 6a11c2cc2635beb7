#!/bin/sh
# Runs ESLint and TypeScript's checker on the script of the HTML report, installing them if need be.
set -eu
cd "$(dirname "$0")/../src/cli/report/html"

tools="${XDG_CACHE_HOME:-$HOME/.cache}/usher/lint"
if [ ! -x "$tools/node_modules/.bin/tsc" ]; then
    npm install --silent --no-audit --no-fund --prefix "$tools" eslint@9 @eslint/js@9 typescript@5
fi

# The checker knows the browser's names, and so finds those that are not defined.
echo 'module.exports = [require("@eslint/js").configs.recommended, {rules: {"no-undef": "off"}}];' \
    >"$tools/eslint.config.cjs"
"$tools/node_modules/.bin/eslint" --max-warnings 0 --config "$tools/eslint.config.cjs" page.js
"$tools/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022 page.js
