// Labels each node as spot or on-demand, and with the cloud tags that the config names.

import { get as configJson } from "wasm-ccm:plugin/config-json@1.0.0";

const LABEL_VALUE = /^([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?$/;

/**
 * Every call runs in a fresh instance, so each reads the config. It may be written as YAML or JSON.
 * @returns {{ domain: string, tags: string[] }}
 */
function readConfig() {
  try {
    return { domain: "example.com", tags: [], ...JSON.parse(configJson()) };
  } catch (error) {
    // A thrown string becomes the error of `configure`.
    throw `the config must have \`domain\` and \`tags\`: ${error}`;
  }
}

/**
 * @param {ReturnType<typeof readConfig>} config
 * @param {import("wasm-ccm:plugin/types@1.0.0").Instance} instance
 * @returns {import("wasm-ccm:plugin/policy@1.0.0").Outcome}
 */
function decide({ domain, tags }, instance) {
  /** @type {[string, string][]} */
  const labels = [[`${domain}/capacity`, instance.spot ? "spot" : "on-demand"]];
  const warnings = [];
  const facts = new Map(instance.facts);
  for (const tag of tags) {
    const value = facts.get(`tags.${tag}`);
    if (value === undefined) continue;
    if (LABEL_VALUE.test(value)) labels.push([`${domain}/${tag}`, value]);
    else warnings.push(`the tag ${tag} is not a valid label value`);
  }
  return { labels, droppedLabels: [], annotations: [], taints: [], addresses: [], facts: [], warnings };
}

/** @type {typeof import("wasm-ccm:plugin/plugin@1.0.0")} */
export const plugin = {
  describe() {
    const summary = "Labels nodes with their capacity type and cloud tags";
    return { name: "{{name}}", version: "0.1.0", summary, env: [] };
  },

  configure() {
    readConfig();
    return { endpoints: [], batchSize: 64, concurrency: 2, warnings: [], options: [] };
  },
};

/** @type {typeof import("wasm-ccm:plugin/policy@1.0.0")} */
export const policy = {
  evaluate(subjects) {
    const config = readConfig();
    return subjects.map(({ instance }) => ({ tag: "ok", val: decide(config, instance) }));
  },
};
