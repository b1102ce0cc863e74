export type {
  Decision,
  Endpoint,
  Quote,
  Recommendation,
  Score,
  Service,
  Tier,
  Verdict,
} from "./answers.js";
export { Probelog, type ProbelogOptions, type SearchOptions } from "./client.js";
export * from "./errors.js";
export { SpendGuard } from "./guard.js";
export type { Policy } from "./policy.js";
export { verifyInclusion, verifySigned } from "./signatures.js";
export type { Usdc } from "./spending.js";
