memory:
  user_char_limit: 1375
  memory_char_limit: 3000
