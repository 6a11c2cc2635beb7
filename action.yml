name: usher
description: Checks the manifests of a repository against its policies, and marks each violation at its line
inputs:
  policies:
    description: Files and folders of policies, one on each line
    default: .
  resources:
    description: Files and folders of manifests, one on each line
    default: .
  baseline:
    description: A Git revision whose violations do not fail the step. It must have been fetched
    default: ""
  exclude:
    description: Patterns of files to leave out, one on each line
    default: ""
  flags:
    description: More flags for usher apply, one on each line
    default: ""
runs:
  using: composite
  steps:
    - name: Install usher, unless it is installed
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        RELEASE: ${{ github.action_ref }}
        REPOSITORY: ${{ github.action_repository }}
      run: |
        if command -v usher >/dev/null; then exit; fi
        case "$RUNNER_OS" in Linux) system=linux ;; macOS) system=darwin ;; *) echo "usher has no binary for $RUNNER_OS" >&2; exit 1 ;; esac
        case "$RUNNER_ARCH" in ARM64) archive=usher-$system-arm64.tar.gz ;; *) archive=usher-$system-amd64.tar.gz ;; esac
        cd "$(mktemp -d "$RUNNER_TEMP/usher.XXXXXX")"
        gh release download "$RELEASE" --repo "$REPOSITORY" --pattern "$archive" --pattern SHA256SUMS
        grep "$archive" SHA256SUMS | shasum --algorithm 256 --check
        tar -xzf "$archive" usher
        pwd >>"$GITHUB_PATH"
    - name: Check the manifests
      shell: bash
      env:
        POLICIES: ${{ inputs.policies }}
        RESOURCES: ${{ inputs.resources }}
        BASELINE: ${{ inputs.baseline }}
        EXCLUDE: ${{ inputs.exclude }}
        FLAGS: ${{ inputs.flags }}
      run: |
        arguments=(--output=github)
        add() { while IFS= read -r line; do [ -z "$line" ] || arguments+=("$1$line"); done <<<"$2"; }
        add --resource= "$RESOURCES"
        add --baseline= "$BASELINE"
        add --exclude= "$EXCLUDE"
        add "" "$FLAGS"
        arguments+=(--)
        add "" "$POLICIES"
        usher apply "${arguments[@]}"
