package rushlight.example;

import android.app.Activity;
import android.os.Bundle;
import android.widget.EditText;
import android.widget.LinearLayout;
import android.widget.ScrollView;
import android.widget.TextView;
import java.io.IOException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import rushlight.*;
import rushlight.android.Assets;

/** Chats with the model in src/main/assets/chat.pte. Only the worker touches the chat. */
public final class ChatActivity extends Activity {
  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private TextView transcript;
  private Chat chat;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    transcript = new TextView(this);
    ScrollView scroll = new ScrollView(this);
    scroll.addView(transcript);
    EditText input = new EditText(this);
    input.setHint("Message");
    input.setSingleLine();
    input.setOnEditorActionListener((view, action, event) -> {
      String message = input.getText().toString();
      input.setText("");
      if (!message.isEmpty())
        worker.execute(() -> answer(message));
      return true;
    });
    LinearLayout page = new LinearLayout(this);
    page.setOrientation(LinearLayout.VERTICAL);
    page.setFitsSystemWindows(true);
    page.addView(input);
    page.addView(scroll);
    setContentView(page);
  }

  @Override
  protected void onDestroy() {
    worker.execute(() -> {
      if (chat != null)
        chat.close();
    });
    worker.shutdown();
    super.onDestroy();
  }

  private Chat startChat() throws IOException {
    try (Program program = Assets.open(getAssets(), "chat.pte");
         LanguageModel model = new LanguageModel(program)) {
      return model.chat(null, true);
    }
  }

  private void answer(String message) {
    show("\n\n> " + message + "\n\n");
    try {
      if (chat == null)
        chat = startChat();
      try (Reply reply = chat.send(message, null)) {
        for (String piece : reply) {
          if (worker.isShutdown())
            break;
          show(piece);
        }
      }
    } catch (IOException | RushlightException failure) {
      show(failure.toString());
    }
  }

  private void show(String text) {
    runOnUiThread(() -> transcript.append(text));
  }
}
