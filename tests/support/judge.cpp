// Asks one llama.cpp build what it makes of a GGUF file. Compiled against each build's own header.
//
//   judge logits MODEL CONTEXT       int32 ids on stdin        -> float32 [ids, vocabulary] on stdout
//   judge logits MODEL CONTEXT LORA  the same, with an adapter's file
//   judge gpu-logits MODEL CONTEXT   the same, with every layer on the build's GPU device
//   judge tokenize MODEL SPECIAL     NUL-ended texts on stdin  -> one line of ids per text
//   judge stops MODEL 0                                        -> the ids that end generation
#include <cstdio>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "llama.h"

static int logits(llama_model *model, int context, const char *lora) {
    std::string input(std::istreambuf_iterator<char>(std::cin), {});
    const auto *ids = reinterpret_cast<const llama_token *>(input.data());
    const int count = input.size() / sizeof(llama_token);

    auto params = llama_context_default_params();
    params.n_ctx = context;
    params.n_batch = params.n_ubatch = std::max(count, 64);
    params.n_threads = params.n_threads_batch = 1;
    // A float32 cache and plain attention keep the runtime's own rounding out of the comparison.
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k = params.type_v = GGML_TYPE_F32;
    llama_context *session = llama_init_from_model(model, params);
    if (!session) return 1;
    if (lora) {
        llama_adapter_lora *adapter = llama_adapter_lora_init(model, lora);
        float share = 1;
        if (!adapter || llama_set_adapters_lora(session, &adapter, 1, &share)) return 1;
    }

    llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = ids[i];
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_decode(session, batch)) return 1;
    const int width = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int i = 0; i < count; i++) fwrite(llama_get_logits_ith(session, i), sizeof(float), width, stdout);
    return 0;
}

static int tokenize(const llama_vocab *vocab, bool add_special) {
    for (std::string text; std::getline(std::cin, text, '\0');) {
        std::vector<llama_token> ids(4 * text.size() + 16);
        const int count = llama_tokenize(vocab, text.data(), text.size(), ids.data(), ids.size(), add_special, true);
        for (int i = 0; i < count; i++) printf("%d ", ids[i]);
        printf("\n");
    }
    return 0;
}

static int stops(const llama_vocab *vocab) {
    for (int id = 0; id < llama_vocab_n_tokens(vocab); id++)
        if (llama_vocab_is_eog(vocab, id)) printf("%d\n", id);
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    const std::string question = argv[1];
    const int number = std::stoi(argv[3]);
    llama_backend_init();
    auto params = llama_model_default_params();
    params.n_gpu_layers = question == "gpu-logits" ? 999 : 0;
    params.vocab_only = question == "tokenize" || question == "stops";
    llama_model *model = llama_model_load_from_file(argv[2], params);
    if (!model) return 1;
    if (!params.vocab_only) return logits(model, number, argv[4]);
    const llama_vocab *vocab = llama_model_get_vocab(model);
    return question == "tokenize" ? tokenize(vocab, number) : stops(vocab);
}
