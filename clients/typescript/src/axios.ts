import { wrapAxiosWithPayment } from "@x402/axios";
import axios, {
  AxiosError,
  type AxiosInstance,
  type AxiosResponse,
  type InternalAxiosRequestConfig,
} from "axios";
import { PaymentDenied, ProbelogError } from "./errors.js";
import { type PayingArguments, setUp } from "./paying.js";

type Carried = RequestInit & { send: typeof fetch };

const NODE_ONLY = ["proxy", "httpAgent", "httpsAgent", "socketPath"] as const;

// axios remembers every `fetch` that it is given, so each request's own rides in its options.
const env = {
  fetch: (input: URL | Request | string, init?: RequestInit) => (init as Carried).send(input, init),
};

/**
 * An axios instance that pays with the official `@x402/axios`, behind the guard.
 * The payer and the guard are both inside its adapter, so no option can part them.
 */
export function payingAxios(...given: PayingArguments): AxiosInstance {
  const { guard, payer } = setUp(...given);
  // Its type for the payer may come from another release of @x402/core.
  const paying = wrapAxiosWithPayment(axios.create(), payer as never);
  return axios.create({
    async adapter(config) {
      const unusable = NODE_ONLY.find((name) => config[name]);
      if (unusable)
        throw new ProbelogError(`payingAxios sends by fetch, which has no ${unusable}.`);
      const response = { ...(await guard.paying((send) => pay(paying, config, send))), config };
      const { status, request } = response;
      if (config.validateStatus?.(status) ?? true) return response;
      const code = status < 500 ? AxiosError.ERR_BAD_REQUEST : AxiosError.ERR_BAD_RESPONSE;
      throw new AxiosError(
        `Request failed with status code ${status}`,
        code,
        config,
        request,
        response,
      );
    },
  });
}

/** The seller's last answer, whatever its status, with its body as it came. */
function pay(paying: AxiosInstance, config: InternalAxiosRequestConfig, guarded: typeof fetch) {
  let terms: unknown; // version 1's, which the SDK needs as JSON whatever the `responseType`
  const send: typeof fetch = async (input, init) => {
    const response = await guarded(input, init);
    if (response.status === 402)
      terms = await response
        .clone()
        .json()
        .catch(() => undefined);
    return response;
  };
  return paying
    .request({
      ...config,
      adapter: "fetch",
      env,
      fetchOptions: { ...config.fetchOptions, send },
      transformRequest: [],
      transformResponse: (data, _, status) => (status === 402 ? (terms ?? data) : data),
      validateStatus: (status) => status !== 402,
    })
    .catch((error): AxiosResponse => {
      if (error.response) return error.response;
      throw error.cause instanceof PaymentDenied ? error.cause : error;
    });
}
