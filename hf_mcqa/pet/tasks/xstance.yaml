# x-stance: is a comment in favour of a political question? In German, French and Italian, so it needs a multilingual
# model such as FacebookAI/xlm-roberta-base.
label: label
metric: macro_f1
group_by: language
patterns:
  - '"{question}" {sep} {mask}. "{comment}"'
  - "{question} {sep} {mask}. {comment}"
verbalizers:
  - {FAVOR: "Yes", AGAINST: "No"}
  - {FAVOR: Ja, AGAINST: Nein}
  - {FAVOR: Oui, AGAINST: Non}
