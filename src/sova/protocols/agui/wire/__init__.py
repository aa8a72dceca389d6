"""Run inputs, events and threads, to and from Sova's model. No I/O."""
