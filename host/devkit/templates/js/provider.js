// Finds each node's machine in an inventory that answers `GET URL/machines/NAME` with JSON.

import { get as configJson } from "wasm-ccm:plugin/config-json@1.0.0";
import { sendAll } from "wasm-ccm:plugin/http@1.0.0";

/** @typedef {import("wasm-ccm:plugin/instances@1.0.0").Verdict} Verdict */

const ENDPOINT = "inventory";
const SCHEME = "inventory://";

/**
 * @param {{ id: string, zone?: string, region?: string, type?: string, addresses?: string[],
 *   tags?: Record<string, string> }} machine
 * @returns {import("wasm-ccm:plugin/types@1.0.0").Instance}
 */
function toInstance({ id, zone, region, type, addresses = [], tags = {} }) {
  if (!id) throw new Error("it has no id");
  return {
    providerId: SCHEME + id,
    instanceId: id,
    addresses: addresses.map((value) => ({ kind: "internal-ip", value, verified: true })),
    otherAddresses: [],
    ownedPrefixes: [],
    zone,
    region,
    instanceType: type,
    power: "unknown",
    spot: false,
    labels: [],
    annotations: [],
    podOffers: [],
    facts: Object.entries(tags).map(([key, value]) => [`tags.${key}`, value]),
    warnings: [],
  };
}

/**
 * The engine has no `TextDecoder`.
 * @param {Uint8Array} bytes
 */
function utf8(bytes) {
  return decodeURIComponent(Array.from(bytes, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join(""));
}

/**
 * @param {import("wasm-ccm:plugin/types@1.0.0").Node} node
 * @returns {Verdict}
 */
function find(node) {
  if (node.providerId && !node.providerId.startsWith(SCHEME)) return { tag: "not-mine" };
  const path = `machines/${encodeURIComponent(node.name)}`;
  const [reply] = sendAll([
    { endpoint: ENDPOINT, method: "GET", path, query: [], headers: [], body: new Uint8Array(), changes: false },
  ]);
  if (reply.tag === "err") return { tag: "failed", val: reply.val };
  const { status, body } = reply.val;
  // Not `gone`, which can delete the Node: a wrong URL gives a 404 too.
  if (status === 404) return { tag: "absent", val: { detail: "the inventory has no such machine", complete: false } };
  if (status !== 200) {
    const kind = status === 401 || status === 403 ? "unauthorized" : "retryable";
    return { tag: "failed", val: { kind, message: `HTTP ${status}` } };
  }
  try {
    return { tag: "found", val: toInstance(JSON.parse(utf8(body))) };
  } catch (error) {
    return { tag: "failed", val: { kind: "retryable", message: `the reply is not the expected JSON: ${error}` } };
  }
}

/** @returns {{ url: string, tokenFrom?: string }} */
function readConfig() {
  try {
    // The operator may write YAML or JSON.
    const config = JSON.parse(configJson());
    if (!config.url) throw new Error("it has none");
    return config;
  } catch (error) {
    // A thrown string becomes the error of `configure`.
    throw `the config must have a \`url\`: ${error}`;
  }
}

/** @type {typeof import("wasm-ccm:plugin/plugin@1.0.0")} */
export const plugin = {
  describe() {
    return { name: "{{name}}", version: "0.1.0", summary: "Finds machines in an HTTP inventory", env: [] };
  },

  configure() {
    const { url, tokenFrom } = readConfig();
    // The host reads the token and adds it to each request; this code never sees it.
    const credential = tokenFrom
      ? { kind: "bearer", secrets: [{ name: "token", sources: [tokenFrom] }], options: [] }
      : undefined;
    const endpoints = [{ name: ENDPOINT, urls: [url], credential, options: [] }];
    return { endpoints, batchSize: 1, concurrency: 8, warnings: [], options: [] };
  },
};

/** @type {typeof import("wasm-ccm:plugin/instances@1.0.0")} */
export const instances = {
  lookup: (_query, nodes) => nodes.map(find),
};
