# 日本語のレビューの感情分類。列は text と label。複数トークンの語も使えます。
label: label
patterns:
  - "{text} 全体として{mask}と思います。"
  - "{mask}商品です。{sep}{text}"
verbalizers:
  - {positive: [素晴らしい, 良い], negative: [ひどい, 悪い]}
