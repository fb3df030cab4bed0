// A program on ONNX Runtime's Java binding: Client MINILM CLASSIFIER. It prints one number on each line. For each line
// of input, it prints the seconds that a run of MiniLM takes, as programs.py does.
import ai.onnxruntime.OnnxMap;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.TreeMap;

public class Client {
  static final OrtEnvironment environment = OrtEnvironment.getEnvironment();

  static void embed(String path) throws OrtException {
    OrtSession.SessionOptions options = new OrtSession.SessionOptions();
    options.setIntraOpNumThreads(1);
    try (OrtSession session = environment.createSession(path, options)) {
      Map<String, OnnxTensor> feed = Map.of(
          "input_ids", OnnxTensor.createTensor(environment, new long[][] {{101, 1037, 10382, 7883, 1996, 102}}),
          "attention_mask", OnnxTensor.createTensor(environment, new long[][] {{1, 1, 1, 1, 1, 1}}),
          "token_type_ids", OnnxTensor.createTensor(environment, new long[1][6]));
      try (OrtSession.Result result = session.run(feed)) {
        for (float number : ((float[][][]) result.get(0).getValue())[0][0]) System.out.println(number);
      }
      for (Scanner input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
        double[] seconds = new double[31];
        for (int run = 0; run < seconds.length; ++run) {
          long start = System.nanoTime();
          session.run(feed).close();
          seconds[run] = (System.nanoTime() - start) * 1e-9;
        }
        Arrays.sort(seconds);
        System.out.println("{\"MiniLM on 6 tokens\": " + seconds[seconds.length / 2] + "}");
      }
    }
  }

  // The model takes strings, and ends in a ZipMap.
  static void classify(String path) throws OrtException {
    try (OrtSession session = environment.createSession(path);
        OnnxTensor texts = OnnxTensor.createTensor(environment, new String[][] {{"warp and weft"}, {"the loom"}});
        OrtSession.Result result = session.run(Map.of(session.getInputNames().iterator().next(), texts))) {
      for (Object map : (List<?>) result.get(1).getValue()) {
        for (Object score : new TreeMap<Object, Object>(((OnnxMap) map).getValue()).values()) System.out.println(score);
      }
    }
  }

  public static void main(String[] arguments) throws OrtException {
    embed(arguments[0]);
    classify(arguments[1]);
  }
}
