# Any cloze questions. {cloze} is the question with its blank as the mask.
patterns:
  - "{context} {cloze}"
  - '{context} "{cloze}"'
