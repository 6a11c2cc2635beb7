#!/usr/bin/env bash
# Usage: corpus.sh SOURCES FOLDER
# Fetches what SOURCES/sources.txt pins, and lays it out in FOLDER. That file explains its lines.
# FOLDER is replaced only once everything has arrived, and is left alone if it is up to date.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 1
}

[ $# = 2 ] || fail "usage: corpus.sh SOURCES FOLDER"
sources=$(cd "$1" && pwd)
folder=${2%/}
# Marks a corpus that this script has made, and tells from what.
stamp=fetched
version=$(cat "$0" "$sources"/*.txt | git hash-object --stdin)

if [ -e "$folder" ]; then
    [ -f "$folder/$stamp" ] || fail "$folder exists and was not made by this script; remove it first"
    if [ "$(cat "$folder/$stamp")" = "$version" ]; then
        echo "$folder is up to date"
        exit
    fi
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
checkout=$work/checkout
corpus=$work/corpus
mkdir "$corpus"

# Usage: fetch REPOSITORY COMMIT
fetch() {
    local url="${CORPUS_MIRROR:-https://github.com}/$1"
    echo "fetching $1 at $2"
    rm -rf "$checkout"
    git init --quiet "$checkout"
    if [ ${#2} = 40 ]; then
        git -C "$checkout" fetch --quiet --no-tags --depth 1 "$url" "$2"
    else
        # A server does not resolve an abbreviation.
        git -C "$checkout" fetch --quiet --no-tags "$url"
    fi
    git -C "$checkout" rev-parse --quiet --verify "$2^{commit}" >/dev/null || fail "$1 has no commit $2"
    git -C "$checkout" -c core.autocrlf=false checkout --quiet --detach "$2"
    # A link could lead out of the corpus.
    find "$checkout" -type l -delete
}

# Prints the files of the checkout that a pattern matches.
matches() {
    local files file
    files=$(git -C "$checkout" -c core.quotePath=false ls-files -- ":(glob)$1")
    [ -n "$files" ] || fail "nothing matches $1"
    while IFS= read -r file; do
        if [ -f "$checkout/$file" ]; then echo "$file"; fi
    done <<<"$files"
}

# Usage: copy PATH DESTINATION
copy() {
    [ -e "$checkout/$1" ] || fail "nothing matches $1"
    if [ -d "$checkout/$1" ]; then
        mkdir -p "$corpus/$2"
        cp -R "$checkout/$1/." "$corpus/$2"
    else
        mkdir -p "$(dirname "$corpus/$2")"
        cp "$checkout/$1" "$corpus/$2"
    fi
}

# Usage: copy_listed LIST FOLDER
copy_listed() {
    local path
    while IFS= read -r path; do
        copy "$path" "$2/$path"
    done <"$sources/$1"
}

# Usage: flatten PATTERN FOLDER
flatten() {
    local files file
    files=$(matches "$1")
    while IFS= read -r file; do
        copy "$file" "$2/${file//\//-}"
    done <<<"$files"
}

# Usage: concatenate PATTERN FILE
concatenate() {
    local files file
    files=$(matches "$1")
    mkdir -p "$(dirname "$corpus/$2")"
    while IFS= read -r file; do
        cat "$checkout/$file"
    done <<<"$files" >"$corpus/$2"
}

# Usage: remove FOLDER NAME...
remove() {
    local name
    for name in "${@:2}"; do
        [ -e "$corpus/$1/$name" ] || fail "cannot remove $1/$name, which is not there"
        rm -r "${corpus:?}/$1/$name"
    done
}

# Usage: remove_named FOLDER PATTERN
remove_named() {
    find "$corpus/$1" -type f -name "$2" -delete
}

while read -r -u 3 -a words; do
    case ${words[0]:-#} in
    '#'*) ;;
    fetch | copy | copy-listed | flatten | concatenate | remove | remove-named)
        "${words[0]/-/_}" "${words[@]:1}"
        ;;
    *) fail "sources.txt: ${words[0]} is no instruction" ;;
    esac
done 3<"$sources/sources.txt"

echo "$version" >"$corpus/$stamp"
rm -rf "$folder"
mkdir -p "$(dirname "$folder")"
mv "$corpus" "$folder"
echo "the corpus is in $folder"
