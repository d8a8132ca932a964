# Yelp reviews, with one to five stars. The original files have no header.
columns: [label, review]
fields: {review: [text]}
label: [label, stars]
answer_format: one_based
escaped_breaks: true
balanced: true
patterns:
  - "It was {mask}. {review}"
  - "{review}. All in all, it was {mask}."
  - "Just {mask}! {sep} {review}"
  - "{review} {sep} In summary, the restaurant is {mask}."
verbalizers:
  - {1 star: terrible, 2 stars: bad, 3 stars: okay, 4 stars: good, 5 stars: great}
