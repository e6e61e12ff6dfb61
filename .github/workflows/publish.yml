# Follows vLLM's releases, builds them for a Spark, and publishes a signed export on GitHub Pages.
# It does nothing until the variable PUBLISH_PROFILE is set; docs/guides/exports.md has the steps.
# This file has never run on GitHub. It has only been checked with actionlint.
name: Publish

on:
  schedule:
    - cron: "17 */6 * * *"
  workflow_dispatch:

concurrency:
  group: publish

permissions: {}

jobs:
  build:
    if: vars.PUBLISH_PROFILE != ''
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 355
    permissions:
      contents: write # The branch `export`, and the releases that hold the large files.
    outputs:
      built: ${{ steps.build.outputs.built }}
    env:
      SPARKWHEELS_PROFILE: ${{ vars.PUBLISH_PROFILE }}
      SPARKWHEELS_HOME: /home/runner/sparkwheels
      EXPORT: /home/runner/export
      REMOTE: ${{ github.server_url }}/${{ github.repository }}
      FILES_TAG: files-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Set the time at which the build must stop
        run: echo "DEADLINE=$(date -d '5 hours 20 minutes' +%s)" >> "$GITHUB_ENV"

      - name: Restore what earlier runs have compiled
        uses: actions/cache/restore@v4
        with:
          path: |
            ${{ env.SPARKWHEELS_HOME }}/cache/ccache
            ${{ env.SPARKWHEELS_HOME }}/cache/parts
          key: compiled-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: compiled-

      - name: Check out the export, and use it as a cache
        env:
          SPARKWHEELS_SIGNING_KEY: ${{ secrets.SPARKWHEELS_SIGNING_KEY }}
        run: |
          test -n "$SPARKWHEELS_SIGNING_KEY" || { echo "Set the secret SPARKWHEELS_SIGNING_KEY."; exit 1; }
          published=$(git ls-remote --heads "$REMOTE" export)
          if [ -n "$published" ]; then
            git clone --quiet --depth 1 --branch export "$REMOTE" "$EXPORT"
            key=$(./run sparkwheels index.key)
            printf '\n[[caches]]\nurl = "%s"\nkey = "%s"\n' "$EXPORT" "$key" >> sparkwheels.toml
          else
            git init --quiet --initial-branch export "$EXPORT"
          fi

      - name: Move to the newest vLLM
        run: ./run sparkwheels pins.update --component vllm --to latest

      - name: Check our contract with that vLLM
        run: ./run nox -s upstream -- latest

      - name: Build, until done or out of time
        id: build
        run: |
          status=0
          timeout --signal INT "$((DEADLINE - $(date +%s)))" ./run sparkwheels wheels.all || status=$?
          if [ "$status" = 124 ]; then
            echo "::notice::Out of time. The next run goes on from here."
          else
            echo "built=true" >> "$GITHUB_OUTPUT"
            exit "$status"
          fi

      - name: Save what was compiled
        if: ${{ !cancelled() && steps.build.outcome != 'skipped' }}
        uses: actions/cache/save@v4
        with:
          path: |
            ${{ env.SPARKWHEELS_HOME }}/cache/ccache
            ${{ env.SPARKWHEELS_HOME }}/cache/parts
          key: compiled-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Export
        if: steps.build.outputs.built
        env:
          SPARKWHEELS_SIGNING_KEY: ${{ secrets.SPARKWHEELS_SIGNING_KEY }}
        run: ./run sparkwheels index.export "$EXPORT" --files-url "$REMOTE/releases/download/$FILES_TAG"

      # The large files go first, so that no page links to one that is not there yet.
      - name: Upload the new files, and then the pages
        if: steps.build.outputs.built
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cd "$EXPORT"
          if [ -d files ]; then
            gh release create "$FILES_TAG" --repo "$GITHUB_REPOSITORY" --latest=false \
              --notes "Files of the export. Do not delete them." files/*
            rm -r files
          fi
          git add --all
          if ! git diff --cached --quiet; then
            gh auth setup-git
            git -c user.name=publish -c user.email=publish@example.invalid commit --quiet -m "Export"
            git push --quiet "$REMOTE" export
          fi

      - uses: actions/upload-pages-artifact@v3
        if: steps.build.outputs.built
        with:
          path: ${{ env.EXPORT }}

  deploy:
    needs: build
    if: needs.build.outputs.built
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v4
