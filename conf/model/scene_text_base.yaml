defaults: [scene_text, _self_]

extractor: deep_compact
sequence: mixer_lstm
widen: 1.0
decoding: search
charset: '0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!"#$%&''()*+,-./:;<=>?@[\]^_`{|}~ àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿăąćčďđęěğĺľłńňőœŕřśşšţťůűźżžșțÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞŸĂĄĆČĎĐĘĚĞĹĽŁŃŇŐŒŔŘŚŞŠŢŤŮŰŹŻŽȘȚßıİ€£¥¢₹₽₩§©®™°±×÷«»¿¡•·–—‘’“”„µ²³½¼¾'
