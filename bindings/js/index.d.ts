/** A URL, or in Node a path too; or the file itself. */
export type Source = string | URL | Blob | ArrayBuffer | ArrayBufferView;

export interface LoadOptions {
  /** By default one for each core, up to 8. A page that is not cross-origin isolated gets one. */
  threads?: number;
  /** The .ptd files with the weights, if they were saved apart. */
  data?: Source | Source[];
  /** The most bytes of state and working memory that the model may take. */
  memoryLimit?: number;
  /** How many times one run may go round its loops. By default ten million. */
  loopBudget?: number;
  /** False gives up some speed for floats that have the same bits on every machine. */
  relaxedSimd?: boolean;
  /** Called as each file arrives. `total` is 0 if the server does not tell. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** Stops the loading. */
  signal?: AbortSignal;
}

export type DType =
  | "float32"
  | "float64"
  | "float16"
  | "bfloat16"
  | "complex64"
  | "int8"
  | "int16"
  | "int32"
  | "int64"
  | "uint8"
  | "uint16"
  | "bool";

export type Elements =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint8ClampedArray
  | Uint16Array;

export interface Tensor {
  /** In row-major order. */
  data: Elements;
  shape: readonly number[];
  /**
   * By default that of the array. The bits of float16 and bfloat16 come in a Uint16Array, bool in a Uint8Array,
   * and complex64 as pairs in a Float32Array.
   */
  dtype?: DType;
}

export interface Port {
  name: string;
  dtype: DType;
  /** A size that varies between calls is -1. */
  shape: number[];
  /** Of a quantized port, whose integer q stands for (q - zeroPoint) * scale. Any other has a scale of 0. */
  scale: number;
  zeroPoint: number;
  /** Whether it is an input that the method writes to. */
  mutated: boolean;
}

/** A model works in a worker of its own, which lives until it is closed. Calls take turns. */
export interface Loaded {
  readonly threads: number;
  readonly relaxedSimd: boolean;
  /** Of the library, such as "0.1.0". */
  readonly version: string;
  /** Gives back all its memory. Calls in progress fail. */
  close(): Promise<void>;
}

export interface Model extends Loaded {
  readonly methods: Record<string, { inputs: Port[]; outputs: Port[] }>;
  /** By default the method is "forward", or else the only one. */
  run(inputs: readonly Tensor[], options?: { method?: string }): Promise<Required<Tensor>[]>;
  /** Puts the state back to its exported values, and starts the random numbers again. */
  reset(): Promise<void>;
}

export function load(source: Source, options?: LoadOptions & { seed?: number | bigint }): Promise<Model>;

export interface Message {
  role: string;
  content?: string | null;
  [field: string]: unknown;
}

/** They have the names that they have in Python. Any other name is an option of the chat template. */
export interface Settings {
  max_tokens?: number;
  min_tokens?: number;
  num_beams?: number;
  length_penalty?: number;
  temperature?: number;
  top_k?: number;
  top_p?: number;
  min_p?: number;
  repetition_penalty?: number;
  presence_penalty?: number;
  frequency_penalty?: number;
  seed?: number;
  stop?: string | string[];
  logprobs?: number;
  schema?: object;
  choices?: string[];
  tools?: object[];
  /** One of the `adapters` that the model was loaded with. */
  adapter?: string;
  [name: string]: unknown;
}

export interface Result {
  /** With any reasoning and tool calls. */
  message: Message;
  tokens: number[];
  logprobs?: unknown[];
  /** Why it ended, such as "stop_token", "max_tokens" or "cancelled". */
  end: string;
  speed: { promptTokensPerSecond: number; tokensPerSecond: number };
}

/** It is written while it is read. Leaving the loop early cancels it. */
export interface Reply extends AsyncIterable<string> {
  /** So far. */
  readonly text: string;
  readonly reasoning: string;
  /** Reads the rest. */
  finish(): Promise<Result>;
  /** Ends it before the next token. */
  cancel(): void;
}

export interface Chat {
  send(message: string | readonly Message[], settings?: Settings): Reply;
  history(): Promise<{ system: string | null; turns: [string, string][]; dropped: number }>;
  /** The bytes of a saved chat. With its `cache`, it resumes without reading again. */
  save(options?: { cache?: boolean }): Promise<Uint8Array>;
  restore(saved: Uint8Array): Promise<void>;
  close(): Promise<void>;
}

export interface LanguageModel extends Loaded {
  /** How many tokens a prompt and its reply can have together. */
  readonly context: number;
  /** Answers one message, or a list of them, in the model's chat format. */
  generate(prompt: string | readonly Message[], settings?: Settings): Reply;
  /** Continues text or tokens, in no format. */
  complete(prompt: string | readonly number[], settings?: Settings): Reply;
  chat(options?: { system?: string; dropOldest?: boolean }): Promise<Chat>;
  /** The spelling of a special token stays text unless `special`. */
  encode(text: string, options?: { special?: boolean }): Promise<number[]>;
  decode(tokens: readonly number[]): Promise<string>;
}

export interface LanguageOptions extends LoadOptions {
  /** A smaller model with the same tokenizer, which guesses tokens ahead. */
  draft?: Source;
  /** LoRA adapters, by the names that `adapter` takes. */
  adapters?: Record<string, Source>;
}

export function loadLanguageModel(source: Source, options?: LanguageOptions): Promise<LanguageModel>;

/** Rows of grey, grey and alpha, RGB or RGBA. An ImageData is one. */
export interface Pixels {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
}

export interface Label {
  label: string;
  score: number;
  /** These three come from a model that labels tokens. */
  text?: string;
  start?: number;
  end?: number;
}

export interface Segment {
  /** In seconds. */
  start: number;
  end: number;
  text: string;
}

export interface Transcribed {
  text: string;
  language: string;
  duration: number;
  segments: Segment[];
  srt: string;
  vtt: string;
}

/** It is heard while it is read. Leaving the loop early ends it. */
export interface Transcript extends AsyncIterable<Segment> {
  /** From 0 to 1. */
  readonly progress: number;
  /** Hears the rest. */
  finish(): Promise<Transcribed>;
}

export interface Task extends Loaded {
  readonly abilities: ("embed" | "rank" | "classify" | "transcribe" | "generate")[];
  /** `prompt` names one of the model's own, such as "query". */
  embed(texts: readonly string[], options?: { prompt?: string }): Promise<Float32Array[]>;
  /** The best is first. */
  rank(query: string, texts: readonly string[]): Promise<{ text: string; score: number; position: number }[]>;
  /** The likeliest is first. A model that labels tokens gives what it finds, in order. */
  classify(input: string | Pixels): Promise<Label[]>;
  /** The samples are one channel at the model's rate, which an AudioContext with that `sampleRate` decodes to. */
  transcribe(
    samples: Float32Array,
    options?: { language?: string; translate?: boolean; prompt?: string; timestamps?: boolean },
  ): Transcript;
  generate(prompt: string, settings?: Settings & { images?: readonly Pixels[] }): Reply;
}

export function loadTask(source: Source, options?: LoadOptions): Promise<Task>;

export type ErrorKind = "failure" | "unsupported" | "format" | "input";

export class RushlightError extends Error {
  constructor(kind: ErrorKind, message: string);
  readonly kind: ErrorKind;
}
