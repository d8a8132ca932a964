# 한국어 뉴스 제목의 주제 분류. 열은 title과 label입니다. Use a multilingual model, such as FacebookAI/xlm-roberta-base.
label: label
patterns:
  - "{title} 이것은 {mask} 뉴스입니다."
  - "[{mask}] {title}"
verbalizers:
  - {politics: 정치, economy: 경제, sports: 스포츠, technology: [과학 기술, 정보 통신]}
