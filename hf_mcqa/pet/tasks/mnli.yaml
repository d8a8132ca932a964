# MultiNLI, as JSON Lines or as GLUE's tab-separated files, whose quotation marks are plain text.
fields: {premise: [sentence1], hypothesis: [sentence2]}
label: [gold_label, label]
no_label: ["-", "-1"]
quoted: false
strip_punctuation: [premise]
balanced: true
patterns:
  - '"{premise}"? {sep} {mask}, "{hypothesis}"'
  - "{premise}? {sep} {mask}, {hypothesis}"
verbalizers:
  - {entailment: Right, neutral: Maybe, contradiction: Wrong}
  - {entailment: "Yes", neutral: Maybe, contradiction: "No"}
