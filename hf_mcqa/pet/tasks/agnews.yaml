# AG's News. The original files have no header and number the labels from 1.
columns: [label, headline, body]
fields: {headline: [title], body: [description, text]}
optional: [headline]
label: [label, class index]
answer_format: one_based
escaped_breaks: true
balanced: true
patterns:
  - "{mask}: {headline} {body}"
  - "{mask} News: {headline} {body}"
  - "{headline} ( {mask} ) {body}"
  - "{headline} {body} ( {mask} )"
  - "[ Category: {mask} ] {headline} {body}"
  - "{mask} - {headline} {body}"
verbalizers:
  - {World: World, Sports: Sports, Business: Business, Sci/Tech: Tech}
