name: moh
description: >-
  Runs one turn of moh in the checkout. $RUNNER_TEMP/moh then holds answer, changes.patch and log.jsonl.
  Give the model's key in the step's env.
inputs:
  prompt:
    description: What to do.
    required: true
  args:
    description: More flags for `moh run`. Quotes group words, and nothing is expanded.
    default: ""
  output-schema:
    description: The text of a JSON Schema. The step fails unless the answer fits it.
    default: ""
  ignore-project-allows:
    description: Only `false` lets the checkout allow actions and instruct the model.
    default: "true"
runs:
  using: composite
  steps:
    - name: Install moh
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/setup"'
    - name: Run moh
      shell: bash
      env:
        PROMPT: ${{ inputs.prompt }}
        ARGS: ${{ inputs.args }}
        SCHEMA: ${{ inputs.output-schema }}
        IGNORE_PROJECT_ALLOWS: ${{ inputs.ignore-project-allows }}
      run: |
        # The runner obeys lines such as `::error::`, which the model could write.
        exec 2>&1
        resume=$(</proc/sys/kernel/random/uuid)
        echo "::stop-commands::$resume"
        trap 'echo "::$resume::"' EXIT

        moh=$GITHUB_ACTION_PATH/.venv/bin/moh results=$RUNNER_TEMP/moh inputs=$(mktemp -d -p "$RUNNER_TEMP")
        mkdir -p "$results"
        rm -f "$results"/{answer,changes.patch,log.jsonl}
        xargs -r printf '%s\0' <<<"$ARGS" >"$inputs/args"
        mapfile -d '' args <"$inputs/args"
        flags=(--output "$results/answer")
        if [ "$IGNORE_PROJECT_ALLOWS" != false ]; then flags+=(--ignore-project-allows); fi
        if [ -n "$SCHEMA" ]; then
          printf %s "$SCHEMA" >"$inputs/schema.json"
          flags+=(--output-schema "$inputs/schema.json")
        fi

        "$moh" doctor
        status=0
        "$moh" run "${flags[@]}" "${args[@]}" -- - <<<"$PROMPT" >"$results/log.jsonl" || status=$?
        # With no log, no turn began, and the latest changes are another run's.
        if [ -s "$results/log.jsonl" ]; then "$moh" diff >"$results/changes.patch"; fi
        exit "$status"
