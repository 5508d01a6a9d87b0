format_version: 1
family: scene_text
task: word recognition
description: EasyOCR's English recognizer (VGG, BiLSTM, CTC), with its own preprocessing.
files:
  english_g2.pth:
    url: https://github.com/JaidedAI/EasyOCR/releases/download/v1.3/english_g2.zip
    member: english_g2.pth
    md5: 5864788e1821be9e454ec108d61b887d
    size: 15143997
convert:
  charset: '0123456789!"#$%&''()*+,-./:;<=>?@[\]^_`{|}~ €ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'
  height: 64
  width: 256
  resize: easyocr
scores:
- data: SVT
  word_accuracy: 0.564
  normalized_edit_distance: 0.798
  character_error_rate: 0.199
  command: lightning-lm evaluate checkpoint=easyocr-english-g2 data.test=svt_test
license: Apache-2.0
data_credit: Trained and published by Jaided AI (EasyOCR).
notes:
- The download has not been tried by us. The scores are from a copy of the file with the same MD5.
- It is weak on blurred street photographs, and often mixes upper and lower case there.
- EasyOCR's second reading of unsure words, at higher contrast, is not done.
