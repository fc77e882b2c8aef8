// What the console reads of the admin API's responses. src/api has the whole of each type.

/** RFC 3339. */
type Time = string;

interface Page<T> {
  items: T[];
  next: string | null;
}

interface Overview {
  version: string;
  now: Time;
  started_at: Time;
  queues: number;
  topics: number;
  connections: number;
  producers: number;
  consumers: number;
  ready: number;
  unsettled: number;
  scheduled: number;
  dead_letters: number;
  bytes: number;
  next_due_at: Time | null;
  counters: Record<"published" | "fired" | "delivered" | "accepted", number>;
  peers: PeerInfo[];
}

interface PeerInfo {
  name: string;
  host: string | null;
  connected: boolean;
  backlog: number;
  lag_ms: number;
  error: string | null;
}

interface AddressInfo {
  address: string;
  name: string;
  kind: "queue" | "topic" | "subscription";
  ready: number;
  unsettled: number;
  scheduled: number;
  bytes: number;
  next_due_at: Time | null;
  consumers: number;
  producers: number;
  subscriptions: number;
  paused: boolean;
  temporary: boolean;
  dead_letters: boolean;
  selector: string | null;
}

interface AddressDetail extends AddressInfo {
  settings: Record<string, unknown>;
  overrides: Record<string, unknown>;
}

interface MessageInfo {
  id: number;
  address: string;
  state: "scheduled" | "ready" | "unsettled" | "retrying";
  enqueued_at: Time;
  due_at: Time | null;
  expires_at: Time | null;
  retry_at: Time | null;
  priority: number;
  delivery_count: number;
  key: string | null;
  ordering_key: string | null;
  schedule_id: string | null;
  message_id: string | null;
  correlation_id: string | null;
  subject: string | null;
  reply_to: string | null;
  content_type: string | null;
  properties: Record<string, unknown>;
  body: { text: string | null; base64: string | null; size: number; truncated: boolean };
  repeat: RepeatInfo | null;
  dead_letter: {
    reason: string;
    error: string | null;
    original_address: string | null;
    original_queue: string | null;
  } | null;
}

interface RepeatInfo {
  period: number | null;
  cron: string | null;
  timezone: string | null;
  remaining: number | null;
  error: string | null;
}

interface Timeline {
  counts: number[];
  estimated: boolean;
}

interface Published {
  id: number | null;
  due_at: Time | null;
  duplicate: boolean;
}

interface Job {
  id: number;
  kind: "purge" | "move" | "redrive" | "cancel" | "reschedule" | "run";
  state: "running" | "done" | "stopped" | "failed";
  total: number;
  examined: number;
  affected: number;
  refused: number;
  error: string | null;
}

interface ConnectionInfo {
  id: number;
  container_id: string;
  user: string | null;
  peer: string | null;
  opened_at: Time;
  producers: number;
  consumers: number;
  unsettled: number;
  transactions: number;
}

interface LinkInfo {
  id: number;
  role: "producer" | "consumer" | "browser";
  address: string | null;
  credit: number | null;
  unsettled: number;
  delivered: number | null;
  selector: string | null;
}

interface ConnectionDetail extends ConnectionInfo {
  links: LinkInfo[];
}

// ECMAScript 2026, which TypeScript's library does not describe yet.
interface JSON {
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): any;
  rawJSON(text: string): object;
}
