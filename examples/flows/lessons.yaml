# What the critic faults in one run is put before the writer in the next. This file needs `stretto trust`.
agents:
  writer: Write the weekly update.
  critic: Judge whether every claim has a number behind it.
flows:
  main:
    lessons:
      reflect: {producer: writer, critics: [critic]}
