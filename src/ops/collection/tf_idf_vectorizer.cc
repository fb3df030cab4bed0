// TfIdfVectorizer: counts the n-grams of a vocabulary in each row of tokens.
#include <algorithm>
#include <unordered_map>

#include "ops/collection/key_list.h"
#include "ops/collection/lookups.h"
#include "ops/definition.h"
#include "ops/math/line_sums.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

struct NgramHash {
  size_t operator()(const Integers& tokens) const {
    size_t hash = 0;
    for (const int64_t token : tokens) hash = hash * 1000003 + token;
    return hash;
  }
};

// From the tokens of an n-gram to its column in the output.
struct Vocabulary {
  // It is -1 for a token that is only part of longer n-grams.
  Integers unigrams;
  std::unordered_map<Integers, int64_t, NgramHash> longer;
};

Tensor token_pool(const Attributes& attributes) { return list_attribute(attributes, {"pool_strings", "pool_int64s"}); }

// Where the n-grams of each length start in the pool, from length 1, and then the pool's end.
Integers pool_sections(const Attributes& attributes, int64_t pool_size) {
  Integers starts = attributes.integers("ngram_counts");
  starts.push_back(pool_size);
  return starts;
}

// A token is its last position in the pool.
Vocabulary list_ngrams(const Attributes& attributes, std::span<const int64_t> pool) {
  const Integers starts = pool_sections(attributes, std::ssize(pool));
  const int64_t* column = attributes.integers("ngram_indexes").data();
  Vocabulary vocabulary{Integers(pool.size(), -1), {}};
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    for (int64_t start = starts[length - 1]; start < starts[length]; start += length, ++column) {
      const auto first = pool.begin() + start;
      if (length > 1) vocabulary.longer.emplace(Integers(first, first + length), *column);
      if (length == 1 && vocabulary.unigrams[*first] < 0) vocabulary.unigrams[*first] = *column;
    }
  }
  return vocabulary;
}

void count_ngrams(WorkMeter& meter, const Attributes& attributes, const Vocabulary& vocabulary,
                  std::span<const int64_t> tokens, bool is_presence, float* counts) {
  const int64_t size = std::ssize(tokens);
  const int64_t longest =
      std::min(attributes.integer("max_gram_length"), std::ssize(attributes.integers("ngram_counts")));
  const int64_t widest_step = std::min(attributes.integer("max_skip_count"), size) + 1;
  const int64_t shortest = attributes.integer("min_gram_length");
  const auto count = [&](int64_t column) { counts[column] = is_presence ? 1 : counts[column] + 1; };
  if (shortest == 1 && longest >= 1) {
    meter.add(size);
    for (const int64_t token : tokens) {
      if (token >= 0 && vocabulary.unigrams[token] >= 0) count(vocabulary.unigrams[token]);
    }
  }
  for (int64_t length = std::max<int64_t>(shortest, 2); length <= longest; ++length) {
    Integers ngram(length);
    for (int64_t step = 1; step <= widest_step; ++step) {
      meter.add(size * length);
      for (int64_t start = 0; start + (length - 1) * step < size; ++start) {
        for (int64_t index = 0; index < length; ++index) ngram[index] = tokens[start + index * step];
        // A token that the pool lacks is in no n-gram.
        if (std::ranges::min(ngram) < 0) continue;
        if (const auto found = vocabulary.longer.find(ngram); found != vocabulary.longer.end()) count(found->second);
      }
    }
  }
}

// The attribute lists them in the order of the pool. There are none if all are 1.
Reals column_weights(const Attributes& attributes) {
  const Reals& listed = attributes.reals("weights");
  if (attributes.text("mode") == "TF" || std::ranges::count(listed, 1) == std::ssize(listed)) return {};
  const Integers& columns = attributes.integers("ngram_indexes");
  Reals weights(std::ranges::max(columns) + 1, 1);
  for (size_t ngram = 0; ngram < listed.size(); ++ngram) weights[columns[ngram]] = listed[ngram];
  return weights;
}

void vectorize_tokens(Launch& launch, const KeyLookup& in_pool, const Vocabulary& vocabulary, const Reals& weights) {
  const Attributes& attributes = launch.attributes();
  const TensorView x = launch.input(0);
  const TensorView y = launch.output(0);
  const int64_t length = x.rank() > 0 ? x.dim(-1) : 1;
  const int64_t width = y.dim(-1);
  Scratch scratch(launch);
  const std::span<int64_t> tokens = scratch.take<int64_t>(length);
  const bool is_presence = attributes.text("mode") == "IDF";
  WorkMeter meter(launch);
  for (int64_t row = 0; row < y.size() / width; ++row) {
    for (int64_t index = 0; index < length; ++index) tokens[index] = in_pool.position_of(x, row * length + index);
    float* counts = y.as<float>() + row * width;
    std::fill_n(counts, width, 0.0F);
    count_ngrams(meter, attributes, vocabulary, tokens, is_presence, counts);
    multiply_by(weights.data(), counts, std::ssize(weights));
  }
}

Dim token_vector_scratch(const Inference& op) {
  return ngram_lookup_scratch(op.input(0).rank() > 0 ? op.input(0).dim(-1) : 1);
}

// Returns how many n-grams it holds.
int64_t check_pool(Inference& op) {
  const Tensor pool = token_pool(op.attributes());
  op.require(pool && (pool.dtype() == DType::string) == (op.input(0).dtype == DType::string),
             "needs pool_strings for an input of strings, and pool_int64s for one of integers");
  const Integers starts = pool_sections(op.attributes(), pool.size());
  op.require(starts.front() >= 0 && std::ranges::is_sorted(starts), "ngram_counts does not fit a pool of {}",
             pool.size());
  int64_t count = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t tokens = starts[length] - starts[length - 1];
    op.require(tokens % length == 0, "{} tokens of the pool do not make n-grams of length {}", tokens, length);
    count += tokens / length;
  }
  return count;
}

void infer_token_vectors(Inference& op) {
  const Attributes& attributes = op.attributes();
  const std::string& mode = attributes.text("mode");
  op.require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "mode is {}, not TF, IDF or TFIDF", mode);
  op.require(attributes.integer("min_gram_length") >= 1 && attributes.integer("max_skip_count") >= 0,
             "min_gram_length must be positive, and max_skip_count not negative");
  const Integers& columns = attributes.integers("ngram_indexes");
  op.require(std::ssize(columns) >= std::max<int64_t>(check_pool(op), 1) && std::ranges::min(columns) >= 0,
             "ngram_indexes must give a column for each n-gram of the pool");
  const Dim width = Dim(std::ranges::max(columns)) + 1;
  const Reals& weights = attributes.reals("weights");
  op.require(weights.empty() || weights.size() == columns.size(), "has {} weights for {} n-grams", weights.size(),
             columns.size());
  const Type& x = op.input(0);
  op.require(x.rank() <= 2, "needs a list of tokens or a batch of lists, not the shape {}", x.shape);
  op.set_output(0, x.rank() == 2 ? Dims{x.dim(0), width} : Dims{width});
}

}  // namespace

LookupKernel ngram_lookup(const Attributes& attributes) {
  const Tensor listed = token_pool(attributes);
  KeyLookup in_pool(listed);
  Integers pool(listed.size());
  for (int64_t index = 0; index < std::ssize(pool); ++index) pool[index] = in_pool.position_of(listed, index);
  return [in_pool = std::move(in_pool), vocabulary = list_ngrams(attributes, pool),
          weights = column_weights(attributes)](Launch& launch) {
    vectorize_tokens(launch, in_pool, vocabulary, weights);
  };
}

void add_tf_idf_vectorizer(Registry& registry) {
  registry.add_operator({
      .name = "TfIdfVectorizer",
      .inputs = {required("x", dtypes::indices | DType::string)},
      .outputs = {required("y", DType::float32)},
      .attributes = {required_attribute("mode", AttributeKind::text),
                     required_attribute("min_gram_length", AttributeKind::integer),
                     required_attribute("max_gram_length", AttributeKind::integer),
                     required_attribute("max_skip_count", AttributeKind::integer),
                     required_attribute("ngram_counts", AttributeKind::integers),
                     required_attribute("ngram_indexes", AttributeKind::integers),
                     optional_attribute("pool_int64s", AttributeKind::integers),
                     optional_attribute("pool_strings", AttributeKind::texts),
                     optional_attribute("weights", AttributeKind::reals)},
      .infer = infer_token_vectors,
      .reference = [](Launch& launch) { ngram_lookup(launch.attributes())(launch); },
      .scratch = token_vector_scratch,
  });
}

}  // namespace treadle
