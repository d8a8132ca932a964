# Any multiple-choice questions. Without {choice}, each choice fills the mask; with it, the mask is a verdict on it.
patterns:
  - "{context} Q: {question} A: {mask}."
  - "{context} {question} The answer is {mask}."
  - "{context} {question} {choice}? {mask}."
verbalizers:
  - {right: "Yes", wrong: "No"}
