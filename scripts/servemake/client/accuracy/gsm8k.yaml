# GSM8K (Cobbe et al., 2021; MIT licence) as an lm-eval task, with the settings that InferenceX uses.
task: gsm8k_marked
dataset_path: openai/gsm8k
dataset_name: main
output_type: generate_until
test_split: test
fewshot_split: train
num_fewshot: 5
doc_to_text: |-
  Question: {{question}}
  Finish with a last line of the form: #### [number]
  Answer:
doc_to_target: "{{answer}}"
generation_kwargs:
  until: ["</s>", "<|im_end|>"]
  temperature: 0
  do_sample: false
filter_list:
  - name: strict-match
    filter:
      - {function: regex, group_select: -1, regex_pattern: '#### (-?[0-9.,]+)'}
      - {function: take_first}
  - name: flexible-extract
    filter:
      - {function: regex, group_select: -1, regex_pattern: '(-?[$0-9.,]{2,})|(-?[0-9]+)'}
      - {function: take_first}
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    ignore_case: true
    regexes_to_ignore: [",", '\$', '(?s).*#### ', '\.$']
metadata: {version: 1}
