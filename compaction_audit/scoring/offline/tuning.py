"""The offline scorer's numbers that are set by hand. The fitted thresholds are in `training/fit.py`."""

# Finding lines

LONGEST_TYPED_MESSAGE = 1000
"""Characters. A longer message was probably pasted."""
FORMAL_RULE_BONUS = 1.2
"""Log odds added to a plain "must". The informal logs teach the classifiers too little about formal rules."""
USUAL_CLARITY = 0.5
"""How far apart the scores of an ordinary window lie. Above it, the threshold rises."""
THRESHOLD_RISE = 1.0
"""How fast it rises."""
MOST_LINES_OF_A_PLAN = 4
WIDE_SEARCH = 0.5
"""The share of the threshold in a wide search. A needless quote costs a row; a needless alarm costs trust."""

# Retiring lines

NEAR_TURNS = 6
"""Within this many turns, a sentence may take back a line with which it shares no word."""
MOST_REVOCABLE = 8
"""Lines compared with one later sentence."""
MOST_LINES_A_TERM = 40
MAY_REVOKE = -3.5
"""Log odds below which a sentence takes nothing back."""
REPLY_CHARACTERS = 200
SURELY_REVOKED = 0.7
FITS_AS_WELL = 0.85
"""The share of the best fit at which a sentence takes back a second line too."""
LIKELIER_LIFTED = 1.0
"""Log odds by which "it only lifts a rule" may trail "it replaces one"."""
ONLY_LIFTS = 0.5
"""Log odds above which such a sentence is no line itself."""
LEAST_DOUBT = 0.01
REPORTED_DONE = 0.4
"""The share of a task's terms that a report of completion has to name."""
STALE_TURNS = 2
"""Messages in a later window after which a task that was taken up counts as finished."""
CALLS_OF_REAL_WORK = 3

# Finding a line's passages

MOST_HITS = 8
SMALL_CONTEXT = 80
"""Up to this many passages, every one is compared by meaning."""
MOST_EMBEDDED = 300
MOST_RULE_PASSAGES = 25
COVERAGE_WEIGHT = 0.5
"""Of shared words beside similarity, in ranking."""
SAME_FIGURE = 0.25
"""Added in ranking for a passage with a figure of the line's."""
COMMON_FIGURES = 10
MOST_RELATED = 3
"""Passages put to the entailment model."""
MOST_RELATED_IF_UNFOUND = 6
SHORT_SUMMARY = 0.3
"""On the scale of `Context.length`."""
CLEARLY_KEPT = 0.9
"""No further passage is tried above this."""
FAR = 0.25
"""Closeness below which a runner-up is not tried."""
UNRELATED = 0.3
"""Closeness below which the entailment model is only half trusted."""
CLOSE_BY_WORDS = 0.6
CLOSE_BY_MEANING = 0.7
CLOSE_ENOUGH_TO_SHARE = 0.45
"""Similarity at which a passage that restates another line may carry this one too."""
SAME_MEANING = 0.8

# Verdicts

SIMILAR_NAME = 55
"""Of 100: one name or quotation is a changed form of the other."""
CLOSE_WORD = 0.7
"""Similarity of two words that say the same."""
RETOLD_UNDER_RULES = 0.4
"""The weight of the model for long summaries, under a heading of rules."""
WITHOUT_QUOTES = 0.04
"""Added to the threshold of a long summary that quotes no message."""
PLAINLY_LOST = 0.9
SEEN_TWICE = 0.8
"""The probability of a loss that both the model and a named change show."""
TOO_FAR_TO_BE_CHANGED = 0.35
"""Similarity below which a loss is `dropped`."""
TOO_FEW_WORDS = 0.3
MOST_WORDS = 0.5
LASTING_COVERAGE = 0.4
"""A lasting passage that comes this close, or the next, keeps a line from being at risk."""
LASTING_SIMILARITY = 0.55
PART_IS_GONE = 0.5
"""The probability of loss at which one rule of several makes its whole line `weakened`."""
QUOTE_LOST = 0.8
"""How sure the entailment model has to be that the words around a quote change it."""
NARROWED_QUOTE_LOST = 0.4
"""The same, where a short summary adds words to the quote's own clause."""
NEAR_AN_OLD_MESSAGE = 0.1
"""Closeness from which prose is read against a quoted message. A plan can break a rule in quite other words."""
STALE_QUOTE = 0.55
"""How sure it has to be that a short summary's prose goes against a message that it quotes."""
CONTRADICTED = 0.93
"""The same, anywhere else."""

# Alarms

PLAIN_RULE = 0.8
"""How surely a line binds at least, if it is worded as a rule."""
STANDING = 0.6
"""The probability from which a line counts as outliving its task."""
DOUBT_WEIGHT = 3
"""How much a possible revocation lowers the certainty."""
FINISHED_UNSEEN = 0.5
"""The chance that a request along the way was finished without anyone saying so."""
PASSING_LINE = 0.2
"""How much less a line counts that ends with its task."""
RETOLD = 0.6
"""The chance that a long summary carries a line after all, when it has all its words somewhere."""

# The second look

LONG_CHAT = 8
"""Messages of the user's. In fewer, nearly all that sounds like a line is one."""
STRICTER_IN_LONG_CHAT = 0.05
"""Added to the threshold of an alarm, since each of its many lines is a chance of a false one."""
SURELY_TAKEN_BACK = 0.97
MOST_LATER_EXCHANGES = 200
MOST_READ_EXCHANGES = 5
"""Of those, how many are read for a message that takes the line back."""
MOST_CLAUSES = 5
ASIDE = 0.3
"""The probability of being a line below which a clause is only a reason or a remark."""

# Invented orders

MOSTLY_SAID = 0.75
"""A claim with this share of its words from the user is not examined."""
UNSAID = 0.15
"""With at most this share, the user plainly did not say it."""
SAME_QUESTION = 0.4
"""The share of a claim's words that shows which question of the agent's it answers."""
MOST_CLAIMS = 20
MOST_REVOKED = 20
SOURCES_A_CLAIM = 3
CLEARLY_REVIVED = 0.2
"""The probability of loss below which a revoked rule is surely back."""
REVIVED_BY_WORDS = 0.6
