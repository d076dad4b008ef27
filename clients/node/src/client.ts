import type { ConnectionOptions } from "node:tls";
import { parseAddress } from "./address.js";
import { Cache, type WaitOptions } from "./cache.js";
import { type Codec, json } from "./codec.js";
import { Coordinator } from "./coordinator.js";
import { hasCode, type Warn } from "./errors.js";
import { Fleet } from "./fleet.js";
import { Node } from "./node.js";
import { type Binding, RowCache } from "./row-cache.js";
import { milliseconds } from "./time.js";

export interface SeawallOptions extends WaitOptions {
  /** The password for addresses that have none. */
  token?: string | undefined;
  /** For `rediss://` addresses, such as `{ ca }`. */
  tls?: ConnectionOptions | undefined;
  /** How long a node may take to connect or to reply, in milliseconds. The default is 2,000. */
  timeout?: number | undefined;
  /** The same for a read of a row cache, which may run a query. The default is 10,000. */
  rowTimeout?: number | undefined;
  /** The largest command to send, in bytes. The default is the server's usual limit, 16 MiB. */
  maxCommand?: number | undefined;
  /** Is told of failures that no caller sees. The default is `console.warn`. */
  onWarning?: ((message: string, cause?: unknown) => void) | undefined;
}

export interface CacheOptions<T> {
  /** The default is JSON. */
  codec?: Codec<T> | undefined;
}

/** The bounds on how long a node holds one sync, and with it the commands behind it. */
const FIRST_HOLD = 100;
const LONGEST_HOLD = 60_000;

/** A client for one node or one fleet. Make one for the process: it connects when first used. */
export class Seawall {
  readonly #fleet: Fleet;
  readonly #coordinator: Coordinator;
  readonly #defaults: WaitOptions;
  readonly #timeout: number;
  readonly #rowTimeout: number;
  #closed: Promise<void> | undefined;

  /** Each command goes to the first of `urls` that answers. */
  constructor(urls: string | readonly string[], options: SeawallOptions = {}) {
    const addresses = [urls].flat().map((url) => parseAddress(url, options.token, options.tls));
    if (addresses.length === 0) throw new TypeError("Seawall needs the address of a node");
    const timeout = milliseconds("timeout", options.timeout ?? 2000, 1);
    const warn = harmless(options.onWarning ?? toConsole);
    const nodes = addresses.map((address) => new Node(address, timeout, warn));
    const labels = addresses.map((address) => address.label);

    this.#fleet = new Fleet(nodes, options.maxCommand ?? 16 * 1024 * 1024);
    this.#coordinator = new Coordinator(this.#fleet, labels.sort().join(), warn);
    this.#defaults = { wait: options.wait, whenUnreachable: options.whenUnreachable };
    this.#timeout = timeout;
    this.#rowTimeout = milliseconds("rowTimeout", options.rowTimeout ?? 10_000, 1);
  }

  /** A cache whose values the application computes. */
  cache<T = unknown>(name: string, options: CacheOptions<T> = {}): Cache<T> {
    return new Cache(this.#bind(name, options, undefined), this.#defaults);
  }

  /** A cache that Seawall loads itself, from a table, a query or an HTTP service. */
  rows<T = unknown>(name: string, options: CacheOptions<T> = {}): RowCache<T> {
    return new RowCache(this.#bind(name, options, this.#rowTimeout));
  }

  /**
   * Resolves once the caches show all that the followed databases had committed. Call it after a
   * commit, to read your own writes. It rejects with `ORIGIN_TIMEOUT` after `wait` milliseconds,
   * which is 10,000 by default.
   */
  async sync(options: { wait?: number | undefined } = {}): Promise<void> {
    const deadline = performance.now() + milliseconds("wait", options.wait ?? 10_000, 1);
    for (let hold = FIRST_HOLD; ; hold *= 2) {
      const most = Math.min(hold, LONGEST_HOLD, this.#timeout / 2, deadline - performance.now());
      try {
        await this.#fleet.send(["SEAWALL.SYNC", "WAIT", Math.max(1, Math.ceil(most))]);
        return;
      } catch (error) {
        if (!hasCode(error, "ORIGIN_TIMEOUT") || performance.now() >= deadline) throw error;
      }
    }
  }

  /**
   * Rejects the callers that are waiting, gives back every token, lets the commands under way end
   * and closes the connections. A function that is running still gives its caller its value.
   */
  close(): Promise<void> {
    this.#closed ??= this.#coordinator.close().then(() => this.#fleet.close());
    return this.#closed;
  }

  #bind<T>(name: string, options: CacheOptions<T>, readTimeout: number | undefined): Binding<T> {
    const codec = options.codec ?? json<T>();
    return { name, codec, fleet: this.#fleet, coordinator: this.#coordinator, readTimeout };
  }
}

function toConsole(message: string, cause?: unknown): void {
  console.warn("seawall: %s", message, ...(cause === undefined ? [] : [cause]));
}

/** A logger that throws must not lose a caller its value, or leave a node marked as down. */
function harmless(warn: Warn): Warn {
  return (message, cause) => {
    try {
      warn(message, cause);
    } catch {
      toConsole(message, cause);
    }
  };
}
