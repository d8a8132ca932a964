# Yahoo! Answers. The original files have no header and number the labels from 1; some copies have titles only, and
# number them from 0.
columns: [label, question, details, answer]
fields: {question: [question_title, sentence], details: [question_content], answer: [best_answer]}
optional: [details, answer]
label: [label, topic]
escaped_breaks: true
balanced: true
patterns:
  - "{mask}: {question} {details} {answer}"
  - "{mask} Question: {question} {details} {answer}"
  - "{question} {details} ( {mask} ) {answer}"
  - "{question} {details} {answer} ( {mask} )"
  - "[ Category: {mask} ] {question} {details} {answer}"
  - "{mask} - {question} {details} {answer}"
verbalizers:
  - Society & Culture: Society
    Science & Mathematics: Science
    Health: Health
    Education & Reference: Education
    Computers & Internet: Computer
    Sports: Sports
    Business & Finance: Business
    Entertainment & Music: Entertainment
    Family & Relationships: Relationship
    Politics & Government: Politics
