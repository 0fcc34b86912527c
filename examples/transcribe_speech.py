"""Transcribes a file of speech with Whisper, and writes subtitles: python transcribe_speech.py talk.mp3"""

import sys
from pathlib import Path

import rushlight

rushlight.tasks.compile("openai/whisper-tiny").save("speech.pte")

transcript = rushlight.tasks.load("speech.pte").transcribe(sys.argv[1])
for segment in transcript:
    print(f"{segment.start:6.1f}  {segment.text}")
Path("subtitles.srt").write_text(transcript.format("srt"), encoding="utf-8")
