"""Words, cues and numbers of a text. A language's words live in one TOML file beside this one."""

from compaction_audit.language.lexicon import Lexicon, lexicon_for
from compaction_audit.language.words import Words, analyse, flatten, term_set_of, terms_of, tokens_of

__all__ = ["Lexicon", "Words", "analyse", "flatten", "lexicon_for", "term_set_of", "terms_of", "tokens_of"]
