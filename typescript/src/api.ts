/** The HTTP API's JSON, under the API's own names. Times are RFC 3339, and durations are such as "90s". */

type Scalar = string | number | boolean;

export type Args = Readonly<Record<string, Scalar | readonly Scalar[]>>;

/** An entry of a scope or an intent. */
export interface Limit {
  /** The action. */
  type: string;
  /** Each argument's allowed value, or a list of them. One that is left out may be anything. */
  args?: Args;
  max_calls?: number;
  /** Allows a call only after the principal's yes. */
  ask?: boolean;
}

/** Something that a turn may ask for, subject to policy. */
export interface Action {
  name: string;
  description?: string;
  labels?: string[];
  backend: string;
  ttl: string;
  max_ttl: string;
  /** The JSON Schema of its arguments. */
  schema: Record<string, unknown>;
  /** Whether some call of it would need the principal's yes. */
  ask?: boolean;
}

/** What the issuer knows of a lease. It holds no secret. */
export interface LeaseRecord {
  lease_id: string;
  action: string;
  args?: Args;
  state: "pending" | "active" | "revoking" | "ended";
  how?: string;
  error?: string;
  /** Why the credential of an ended lease may still work. */
  caveat?: string;
  session_id: string;
  turn: number;
  call_id: string;
  principal: string;
  agent: string;
  backend: string;
  credential_name?: string;
  consent_id?: string;
  created_at: string;
  expires_at: string;
  valid_until: string;
  ended_at?: string;
  end_reason?: string;
}

/** How far the revocation of an ended session's or turn's leases has got. */
export interface Receipt {
  /** Whether no credential still works. `leases` cannot tell, since it may be cut short. */
  all_dead: boolean;
  /** Whether the issuer has done all that it can. Until then, repeat the end for a newer receipt. */
  settled: boolean;
  all_dead_by: string | null;
  leases: LeaseRecord[];
  leases_omitted?: number;
  /** What is unknown about credentials that are not listed. */
  caveat?: string;
}

export interface Status {
  session_id: string;
  parent_id?: string;
  state: "active" | "ended";
  principal: string;
  agent: string;
  task: string;
  scope?: Limit[];
  turn: number;
  turn_open: boolean;
  seen: string[];
  created_at: string;
  expires_at: string;
  ended_at?: string;
  end_reason?: string;
  leases: LeaseRecord[];
  leases_omitted?: number;
}
