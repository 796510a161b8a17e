"""model.py TOKENIZER FOLDER

Writes a model with the shape of Llama 3.2 1B and random weights, which never ends its text.
"""

import sys

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        tie_word_embeddings=False,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = LlamaForCausalLM(config).to(torch.bfloat16)
    # The server cannot ignore the end of a text, and it holds back parts of a character.
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    partial = [token for token, text in enumerate(texts) if "\ufffd" in text]
    model.lm_head.weight.data[[*partial, *tokenizer.added_tokens_decoder]] = 0
    model.save_pretrained(sys.argv[2])
    tokenizer.save_pretrained(sys.argv[2])
