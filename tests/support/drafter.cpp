// Runs the MTP layer of a GGUF file. Needs the extended batches of llama-cpp-python 0.3.38.
//
//   drafter MODEL   for each position an int32 id and a float32 hidden state on stdin -> float32 logits on stdout
#include <cstdio>
#include <vector>

#include "llama.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    llama_backend_init();
    auto loading = llama_model_default_params();
    loading.n_gpu_layers = 0;
    loading.load_mtp = true;
    llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model) return 1;

    auto params = llama_context_default_params();
    params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    params.n_threads = params.n_threads_batch = 1;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k = params.type_v = GGML_TYPE_F32;
    llama_context *session = llama_init_from_model(model, params);
    if (!session) return 1;

    llama_batch_ext *batch = llama_batch_ext_init(session);
    std::vector<float> state(llama_model_n_embd(model));
    llama_pos count = 0;
    for (llama_token id; fread(&id, sizeof id, 1, stdin) && fread(state.data(), sizeof(float), state.size(), stdin); count++) {
        const int index = llama_batch_ext_add_token(batch, 0, id);
        llama_batch_ext_set_embd_state(batch, index, {state.data(), 1, state.size()});
        llama_batch_ext_set_pos(batch, index, &count);
        llama_batch_ext_set_output_logits(batch, index, true);
    }
    if (llama_process(session, LLAMA_PROCESS_TYPE_DECODE, batch)) return 1;
    const int width = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int i = 0; i < count; i++) fwrite(llama_get_logits_ith(session, i), sizeof(float), width, stdout);
    return 0;
}
