"""In transformers 5.0, a Python tokenizer sorts its added tokens anew for each token that it looks up."""

from transformers import ByT5Tokenizer

tokenizer = ByT5Tokenizer()
tokens = [f"<token{number}>" for number in range(5000)]
tokenizer.add_tokens(tokens)
ids = tokenizer.convert_tokens_to_ids(tokens)
print("sum of the ids", sum(ids))
assert len(set(ids)) == len(tokens), "two tokens have one id"
