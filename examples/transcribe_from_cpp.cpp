// Prints what is said in a file, as it is recognised: transcribe_from_cpp speech.pte talk.mp3

#include <rushlight/tasks.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const rushlight::Task task{rushlight::Program(argv[1])};
  rushlight::Transcript transcript = task.transcribe(rushlight::Audio::open(argv[2]));
  for (size_t shown = 0; transcript.next();) {
    while (shown < transcript.segments().size()) std::cout << transcript.segments()[shown++].text << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
