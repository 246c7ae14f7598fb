# Shorten a text until it fits.
agents:
  shortener: Cut the text by a third, and keep its meaning.
flows:
  main:
    loop: {body: shortener, until: output | length <= 280, max_iterations: 4}
