/**
 * The shapes of what the server sends. They follow the run file and the commands' `--json`.
 *
 * @typedef {string | number[]} Piece A token's text, or its bytes where it holds part of a character.
 * @typedef {Record<string, number>} Sampler
 * @typedef {{name: string, chats: boolean, sampler: Sampler}} Served
 * @typedef {{model: Served | null, record: boolean}} About
 * @typedef {{done: number, total: number, what: string}} Progress
 * @typedef {{prompt_tokens: number | null, cached_tokens: number | null, completion_tokens: number | null}} Usage
 * @typedef {{source: string, name: string, tokens: [number, number], text: string, added: Piece[]}} Part
 * @typedef {{id: number | null, token: Piece, logprob: number}} Alternative
 */

/**
 * @typedef {object} Page What a view is given.
 * @property {string[]} args The parts of the link that the route leaves open.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the user leaves the view.
 * @property {About} about
 * @property {(values: Record<string, unknown>) => void} remember Puts state into the link.
 * @property {() => Promise<About>} recheck Brings what the header says of the server up to date.
 */

/**
 * @typedef {object} Step In an observed run, whatever the endpoint did not give is null.
 * @property {number | null} id
 * @property {Piece} token
 * @property {number | null} logprob
 * @property {Alternative[]} top
 * @property {Record<string, number>} kept
 * @property {number | null} probability
 * @property {number | null} draw
 * @property {[number, number] | null} interval
 * @property {boolean} forced
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} kind
 * @property {string | null} parent
 * @property {string} model
 * @property {string} question
 * @property {Record<string, string>} tags
 * @property {string} text
 * @property {{content: string, reasoning: string | null, tool_calls: {name: string, arguments: string}[]} | null} reply
 * @property {Step[]} steps
 * @property {number[] | null} near_ties
 * @property {[string, string] | null} chance From the model, and with the run's settings.
 * @property {{ids: number[], tokens: Piece[], parts: Part[]}} prompt
 * @property {{source: string, name: string, text: string, reason: string}[]} left_out
 * @property {number | null} context
 * @property {{name: string, value: string, source: string}[]} settings
 * @property {Sampler} sampler
 * @property {string} stop_reason
 * @property {string | null} stop_meaning
 * @property {string | null} stop_detail
 * @property {string[]} notices
 * @property {Usage} usage
 * @property {string} reuse What came from the cache, and why no more did.
 * @property {string | null} endpoint
 * @property {number[]} overruled The steps at which a grammar removed the best token.
 * @property {{started: string, prompt_seconds: number, generation_seconds: number}} timing
 * @property {Record<string, string | number | null> | null} numerics
 * @property {string | null} digest
 * @property {number | null} speed In tokens a second.
 * @property {string[]} interventions
 * @property {boolean} is_chat
 * @property {boolean} foreign
 * @property {boolean} [must_ask] Its model is loaded only if the user asks.
 */

/**
 * @typedef {object} Entry A line of the list of runs.
 * @property {string} id
 * @property {string | null} parent
 * @property {string} started
 * @property {string} model
 * @property {string} question
 * @property {string} answer
 * @property {number} steps
 * @property {string} stop_reason
 * @property {boolean} pinned
 * @property {boolean} imported
 * @property {boolean} experiment
 * @property {boolean} observed
 */

/**
 * @typedef {object} Odds
 * @property {number} id
 * @property {Piece} token
 * @property {number | null} rank
 * @property {number | null} logit
 * @property {number} probability
 * @property {Record<string, number | null>} after
 * @property {number} final_probability
 */

/**
 * @typedef {{start: number, end: number, tokens: number, id: number | null, token: Piece | null}} Interval
 * @typedef {{name: string, setting: string, kept: number, removed: number, removed_probability: number}} Stage
 */

/**
 * @typedef {object} StepView
 * @property {number} step
 * @property {number} candidates
 * @property {Stage[]} stages
 * @property {Odds[]} top
 * @property {Interval[]} intervals
 * @property {number} draw
 * @property {number} drawn
 * @property {number | null} forced
 * @property {number | null} overruled
 * @property {Counts | null} counts
 */

/**
 * @typedef {object} Counts What a count model's probabilities come from.
 * @property {{context: Piece[], total: number, followers: number, weight: number}[]} contexts The longest leading.
 * @property {number} even_weight
 * @property {{token: Piece, counts: number[], probability: number}[]} tokens
 */

export {};
