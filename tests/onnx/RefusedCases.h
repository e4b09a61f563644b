#pragma once

#include <set>
#include <string>

/// The node tests of ONNX 1.12 that irc refuses, without their prefix `test_`.
namespace irc {

inline const std::set<std::string> kRefusedCases{
    // Strings.
    "cast_FLOAT_to_STRING", "cast_STRING_to_FLOAT", "castlike_FLOAT_to_STRING", "castlike_FLOAT_to_STRING_expanded",
    "castlike_STRING_to_FLOAT", "castlike_STRING_to_FLOAT_expanded", "strnormalizer_export_monday_casesensintive_lower",
    "strnormalizer_export_monday_casesensintive_nochangecase", "strnormalizer_export_monday_casesensintive_upper",
    "strnormalizer_export_monday_empty_output", "strnormalizer_export_monday_insensintive_upper_twodim",
    "strnormalizer_nostopwords_nochangecase", "tfidfvectorizer_tf_batch_onlybigrams_skip0",
    "tfidfvectorizer_tf_batch_onlybigrams_skip5", "tfidfvectorizer_tf_batch_uniandbigrams_skip5",
    "tfidfvectorizer_tf_only_bigrams_skip0", "tfidfvectorizer_tf_onlybigrams_levelempty",
    "tfidfvectorizer_tf_onlybigrams_skip5", "tfidfvectorizer_tf_uniandbigrams_skip5",
    // Sequences and optional values as inputs or outputs.
    "identity_opt", "identity_sequence", "if_opt", "if_seq", "loop13_seq", "loop16_seq_none", "optional_get_element",
    "optional_get_element_sequence", "optional_has_element", "optional_has_element_empty", "sequence_insert_at_back",
    "sequence_insert_at_front", "sequence_map_add_1_sequence_1_tensor", "sequence_map_add_1_sequence_1_tensor_expanded",
    "sequence_map_add_2_sequences", "sequence_map_add_2_sequences_expanded", "sequence_map_extract_shapes",
    "sequence_map_extract_shapes_expanded", "sequence_map_identity_1_sequence",
    "sequence_map_identity_1_sequence_1_tensor", "sequence_map_identity_1_sequence_1_tensor_expanded",
    "sequence_map_identity_1_sequence_expanded", "sequence_map_identity_2_sequences",
    "sequence_map_identity_2_sequences_expanded",
    // Training.
    "adagrad", "adagrad_multiple", "adam", "adam_multiple", "momentum", "momentum_multiple", "nesterov_momentum",
    "training_dropout", "training_dropout_default", "training_dropout_default_mask", "training_dropout_mask",
    // The cases' files do not fit their models.
    "cast_BFLOAT16_to_FLOAT", "castlike_BFLOAT16_to_FLOAT", "castlike_BFLOAT16_to_FLOAT_expanded",
    "castlike_FLOAT_to_BFLOAT16", "castlike_FLOAT_to_BFLOAT16_expanded",
    // ONNX Runtime disagrees with the cases.
    "maxunpool_export_with_output_shape", "resize_downsample_scales_cubic_align_corners",
    "resize_downsample_scales_linear_align_corners",
    // The form of opset 8.
    "scan_sum"};

/// These need the value of an extent, so they are refused too where a test keeps it open.
inline const std::set<std::string> kSpecialisingCases{"constantofshape_float_ones",
                                                      "constantofshape_int_zeros",
                                                      "dft",
                                                      "dft_axis",
                                                      "dft_inverse",
                                                      "resize_downsample_scales_cubic",
                                                      "resize_downsample_scales_cubic_A_n0p5_exclude_outside",
                                                      "resize_downsample_scales_linear",
                                                      "resize_downsample_scales_nearest",
                                                      "resize_downsample_sizes_nearest",
                                                      "resize_downsample_sizes_nearest_tf_half_pixel_for_nn",
                                                      "resize_tf_crop_and_resize",
                                                      "resize_upsample_sizes_nearest",
                                                      "resize_upsample_sizes_nearest_ceil_half_pixel",
                                                      "resize_upsample_sizes_nearest_floor_align_corners",
                                                      "resize_upsample_sizes_nearest_round_prefer_ceil_asymmetric"};

}  // namespace irc
