"""Transcribes a sentence spoken by espeak-ng with Whisper, as two methods of one program."""

import io
import subprocess
import wave

import numpy as np
import rushlight
import scipy.signal
import torch
import transformers

NAME = "openai/whisper-tiny"
SENTENCE = "Hello, this is a test of speech recognition."
processor = transformers.AutoProcessor.from_pretrained(NAME)
model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME).eval()


class NextToken(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.decoder, self.head = model.model.decoder, model.proj_out

    def forward(self, tokens: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
        hidden = self.decoder(
            input_ids=tokens, encoder_hidden_states=audio, use_cache=False
        ).last_hidden_state
        logits = self.head(hidden[0, -1])
        logits[model.generation_config.suppress_tokens] = -torch.inf
        return logits.argmax()


with wave.open(
    io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", "-v", "en-us", "-s", "140", SENTENCE]))
) as speech:
    samples = np.frombuffer(speech.readframes(speech.getnframes()), np.int16) / 2**15
    samples = scipy.signal.resample_poly(samples, 16000, speech.getframerate())
features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features

tokens = processor.tokenizer.convert_tokens_to_ids(
    ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
)
longest = model.config.max_target_positions
example = torch.tensor([tokens]), torch.zeros(1, model.config.max_source_positions, model.config.d_model)
methods = {
    "encode": rushlight.Method(model.model.encoder, (features,)),
    "next_token": rushlight.Method(
        NextToken(), example, dynamic_shapes=({1: torch.export.Dim("length", min=2, max=longest)}, None)
    ),
}
net = rushlight.load(rushlight.compile(methods))

audio = net.method("encode")(features)["last_hidden_state"]
while tokens[-1] != processor.tokenizer.eos_token_id and len(tokens) < longest:
    tokens.append(net.method("next_token")(torch.tensor([tokens]), audio).item())
text = processor.decode(tokens, skip_special_tokens=True)
print(text.strip())
