memory:
  user_char_limit: 60
  memory_char_limit: 2200
